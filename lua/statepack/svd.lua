--- `tensor:svd {rank}`: the leading singular values and vectors of a matrix.
---
--- Subspace iteration finds a few more directions than are wanted, and Jacobi's rotations decompose the small square
--- matrix that is left. All of it is `matmul`, sums and square roots, so the bits are the same everywhere, which no
--- LAPACK promises. Vectors are rows until the end.
local check = require "statepack.check"
local listing = require "statepack.listing"
local numeric = require "statepack.numeric"
local sp = require("statepack.core").public

local SPARE_DIRECTIONS = 16 -- They make the wanted ones converge sooner.
local EXACT_SIZE = 64 -- A shorter side of at most this is decomposed whole.
local MAX_ITERATIONS, MAX_SWEEPS = 40, 30
local SETTLED = 2e-3 -- The mean relative change of the squared values at which iteration stops.
local EPSILON = { f32 = 1e-7, f64 = 1e-13 }

-- Gram-Schmidt, in place. Returns each row's length without its part along those before it. A row that has nothing
-- else is replaced by a random one.
local function orthonormalize(rows, rng)
  local lengths = {}
  for i = 1, #rows do
    local row, before, pass = rows[i], rows:narrow(1, 1, i - 1), 0
    local length = row:norm()
    repeat -- Where most of a row has cancelled, what is left is not yet orthogonal.
      pass = pass + 1
      local previous = length
      length = row:sub_(before:matmul(row):matmul(before)):norm()
      lengths[i] = lengths[i] or length
      local isOrthogonal = length > previous / 2
      if length < 1e-25 or pass % 3 == 0 and not isOrthogonal then
        length, isOrthogonal = row:normal_(rng):norm(), false
      end
    until isOrthogonal
    row:div_(length)
  end
  return lengths
end

-- `count` orthonormal rows that span the first `rank` right singular vectors of `a`.
local function leadingSubspace(a, rank, count, rng)
  local basis, squares, shift = rng:normal({ count, a:size(2) }):to(a:dtype()), {}, 0
  for iteration = 1, MAX_ITERATIONS do
    basis = basis:matmul(a:transpose()):matmul(a):sub_(basis * shift)
    local lengths, change = orthonormalize(basis, rng), 0
    for i = 1, rank do
      local square = lengths[i] + shift
      change = change + math.abs(square - (squares[i] or 0)) / (square + lengths[1] * EPSILON.f32)
      squares[i] = square
    end
    if change < SETTLED * rank then break end
    -- With this taken off every squared value, the unwanted ones straddle zero, and die away faster.
    if iteration > 1 then shift = 0.4 * (lengths[count] + shift) end
  end
  return basis
end

-- The rotation that makes two rows orthogonal, from their lengths and product; and the cosine between them.
local rotation = sp.kernel(function(x, y, product)
  local gap = y * y - x * x
  local tangent = 2 * product / (gap:abs() + (gap * gap + 4 * product * product):sqrt() + 1e-140)
  tangent = sp.where(gap:lt(0), -tangent, tangent)
  local cosine = 1 / (1 + tangent * tangent):sqrt()
  return cosine, cosine * tangent, product:abs() / (x * y + 1e-100)
end)
local rotate = sp.kernel(function(x, y, cosine, sine) return cosine * x - sine * y, sine * x + cosine * y end)

-- Row i plays row `half + i`. Reordered by this after each round, every row meets every other, as in a tournament.
local function nextRound(half)
  local order = { 1, half + 1 }
  for i = 3, 2 * half do
    order[i] = i <= half and i - 1 or i == 2 * half and half or i + 1
  end
  return sp.vector(half == 1 and { 1, 2 } or order, "i64")
end

-- One-sided Jacobi: rotates pairs of rows of a square f64 matrix until all are orthogonal. Returns those rows, and
-- the rotation that gave them.
local function orthogonalRows(square, epsilon)
  local n = #square
  local half, keep = math.ceil(n / 2), { keepDim = true }
  local rows, order = sp.cat({ square, sp.eye(n, "f64") }, 2):pad(1, 0, n % 2), nextRound(half)
  for _ = 1, MAX_SWEEPS do
    local worst = 0
    for _ = 1, 2 * half - 1 do
      local top, bottom = rows:narrow(1, 1, half), rows:narrow(1, half + 1, half)
      local x, y = top:narrow(2, 1, n), bottom:narrow(2, 1, n)
      local cosine, sine, overlap = rotation(x:norm(2, keep), y:norm(2, keep), (x * y):sum(2, keep))
      rotate:into({ top, bottom }, top, bottom, cosine, sine)
      rows, worst = rows:take(1, order), math.max(worst, overlap:max())
    end
    if worst < epsilon then break end
  end
  rows = rows:narrow(1, 1, n) -- A sweep ends in the order in which it began.
  return rows:narrow(2, 1, n), rows:narrow(2, n + 1, n)
end

-- Of a matrix with at least as many rows as columns, and values of at most 1.
local function decompose(a, rank)
  local n, dtype, rng = a:size(2), a:dtype(), sp.rng(0)
  local count = rank + SPARE_DIRECTIONS
  local isWhole = n <= EXACT_SIZE or count * 1.5 >= n
  local right = isWhole and sp.eye(n, dtype) or leadingSubspace(a, rank, count, rng)

  local image = right:matmul(a:transpose())
  local left = image:clone()
  orthonormalize(left, rng)
  local scaled, turn = orthogonalRows(left:matmul(image:transpose()):to "f64", EPSILON[dtype])
  local values, order = scaled:norm(2):topk(rank, 1)
  local directions = scaled:take(1, order)
  orthonormalize(directions, rng)
  return turn:take(1, order):to(dtype):matmul(left), values, directions:to(dtype):matmul(right)
end

---@param tensor statepack.Tensor
---@param options? {rank: integer?}
local function svd(tensor, options)
  check.expect(check.typeOf(tensor) == "Tensor", "a Tensor", tensor)
  if tensor:nDimension() ~= 2 then
    check.fail("expected a matrix, got shape %s", listing.shape(tensor:shape()))
  end
  local m, n, dtype = tensor:size(1), tensor:size(2), numeric.wideType(tensor)
  local rank = check.options(options, { "rank" }).rank
  if rank == nil then rank = math.min(m, n) end
  local fits = type(rank) == "number" and rank % 1 == 0 and rank >= 0 and rank <= math.min(m, n)
  check.expect(fits, ("a rank from 0 to %d"):format(math.min(m, n)), rank)
  if rank == 0 then return sp.zeros({ m, 0 }, dtype), sp.zeros({ 0 }, dtype), sp.zeros({ n, 0 }, dtype) end

  local a = tensor:to(dtype)
  local largest = math.max(a:max(), -a:min())
  if largest ~= largest or largest == math.huge then check.fail "expected finite values" end
  if largest == 0 then return sp.eye(m, rank, dtype), sp.zeros({ rank }, dtype), sp.eye(n, rank, dtype) end
  a:div_(largest) -- Its squares then neither overflow nor vanish.
  local u, values, v = decompose(m < n and a:transpose() or a, rank)
  a:free()
  if m < n then
    u, v = v, u
  end
  return u:transpose():contiguous(), (values * largest):to(dtype), v:transpose():contiguous()
end

return check.export("svd", svd)

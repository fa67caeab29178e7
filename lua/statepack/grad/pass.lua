--- `open` is true while `sp.grad` runs its function. A layer whose quickest form has the wrong derivative at ties
--- takes another then.
return { open = false }

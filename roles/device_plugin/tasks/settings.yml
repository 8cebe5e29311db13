---
# Importing this file gives a play the role's variables, and runs nothing.
[]

"""What a batch does to the jobs on its nodes: suspend them, keep their place, and resume them."""

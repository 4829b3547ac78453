"""What is timed. Each function takes a `Bench`, and checks that it reads back what it wrote.

Imports that only one contender needs are inside it, so they count towards its memory alone.
"""

"""The template's code. It runs in the user's Python, from 3.8 on.

What it imports is taken out of sys.modules again, and may be loaded a second time by the user. So
it imports little, and C modules where there is a choice.
"""

"""`python -m descant`, which is also how torchrun starts it."""

from descant.cli import main

main()

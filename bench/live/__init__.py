"""Delay of whole live runs, measured from outside them."""

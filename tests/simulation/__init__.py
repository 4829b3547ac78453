"""A seeded simulation of the real library on a faulty bucket. Start reading at `world.py`."""

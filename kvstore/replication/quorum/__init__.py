"""Leaderless majority quorums, after Attiya, Bar-Noy and Dolev (ABD). Each key is linearizable.

Any node coordinates a batch (mode.py) in rounds that ask every member and go on at a majority
(rounds.py). A write learns the highest tag, then stores its rows under higher ones. A read takes
the newest row, and stores it back first unless a majority has it. Each node votes from its own
synced rows (replica.py), and fetches what it missed in the background (catch_up.py).

This is a plug-in like any third party's: it imports only `kvstore.plugin`.
"""

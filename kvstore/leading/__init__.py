"""What the leader alone keeps, in memory, for one term: open transactions, long polls and pushes.

None of it is replicated, and it changes the state only through the log. When the term ends it is
all dropped: a transaction then fails as a whole, a poll goes to the next leader, and a push times
out and is sent again. desk.py is the way in.
"""

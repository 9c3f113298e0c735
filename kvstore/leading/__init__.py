"""What the leader alone keeps, in memory, for one term: open transactions and long polls.

None of it is replicated and none of it changes the state. When the term ends it is all dropped:
a transaction then fails as a whole, and a watcher asks the next leader. desk.py is the way in.
"""

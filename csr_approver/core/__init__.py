"""What gets approved: values in, a Decision out. No network, files, clock or logging.

Read decide.py, then recognizers.py, then checks/, whose __init__.py lists every check in order. The other files are
the values that those use: the Request, the Policy, and the facts about Nodes, Machines and Services.
"""

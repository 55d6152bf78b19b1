"""The `card` command: does this machine keep the limits that are planned for it?"""

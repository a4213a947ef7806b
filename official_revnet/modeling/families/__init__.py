"""What the backbone asks of a family of networks. Each family has a folder beside this one."""

"""The link stage, with its checks before a link and its diagnosis after one."""

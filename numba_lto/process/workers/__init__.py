"""The processes that run the tools, so that they run in parallel and cannot harm the caller."""

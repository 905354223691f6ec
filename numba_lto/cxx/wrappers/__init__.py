"""Generated C++ that calls into a header: first to learn a result's type, then for a kernel."""

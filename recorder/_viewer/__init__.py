"""`recorder view`: a read-only server on loopback, and its page in static/."""

"""The hooks, and all that lies between a step and the writer: buffers, totals and keep rules."""

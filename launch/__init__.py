"""The trainer. Its interface is `python -m launch.train`; its modules are private."""

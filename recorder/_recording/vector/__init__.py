"""The conventions of vector envs: autoreset modes, final observations and simulators' quirks."""

"""The work of the commands that check, trace and time a bundle on a device."""

"""From a command line or a sweep file to checked settings."""

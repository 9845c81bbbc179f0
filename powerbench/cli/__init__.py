"""The command line has a thin file for each command. Each imports heavy modules late, to keep --help quick."""

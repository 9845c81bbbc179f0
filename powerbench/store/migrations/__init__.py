"""Brings runs that were stored by older versions up to date as they are opened. Nothing else knows older formats."""

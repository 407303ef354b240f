"""The Cane-Zebiak model of ENSO (Zebiak and Cane 1987, Mon. Wea. Rev. 115, 2262-2278)."""

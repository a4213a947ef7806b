"""Checks what a reader made of a data set, in the same way for every format.

Readers only read. Here every file is accounted for (`ledger`), masks are kept from passing as
photos (`stray_masks`), copies are found (`copies`), and the written records are searched for what
cannot be right (`suspicions`).
"""

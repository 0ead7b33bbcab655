"""The loads of scenarios of kind `rounds`. Each module has one, in a class of the same name."""

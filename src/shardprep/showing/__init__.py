"""From a recipe's panels to a page or a contact sheet."""

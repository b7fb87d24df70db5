"""PASCAL VOC: an XML file for each image."""

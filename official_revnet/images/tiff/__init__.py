"""TIFF and its kin, through `tifffile`: BigTIFF, GeoTIFF, OME, ImageJ and Aperio's slides."""

# Five equal sites, of which the last two compress their pictures hard. Images only.
clients:
  count: 5
  devices:
    site-3: {jpeg_quality: 10}  # from 1 to 100
    site-4: {jpeg_quality: 10}

"""Where pictures come from: frames in memory, image files, passports, videos and cameras."""

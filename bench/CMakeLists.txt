warpweft_add_folders(.)

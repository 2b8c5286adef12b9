"""Writing outputs so that a failure, a kill or a mistyped path loses nothing.

A job locks its output (`locking`), builds the new one in a hidden workspace, and moves it into
place only once it is whole (`atomic`). `folders` and `tensor_files` do that for each format.
"""

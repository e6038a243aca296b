"""The functions and the class that `import gostop_ros` gives."""

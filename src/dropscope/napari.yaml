name: dropscope
display_name: dropscope
contributions:
  commands:
    - id: dropscope.get_reader
      title: Open a dropscope run
      python_name: dropscope.api.napari_reader:get_reader
  readers:
    - command: dropscope.get_reader
      filename_patterns: []
      accepts_directories: true

name: vqseg
display_name: vqseg
contributions:
  commands:
    - id: vqseg.panel
      title: Segment by painting or assigning prototypes
      python_name: vqseg.viewer.napari.panel:Panel
  widgets:
    - command: vqseg.panel
      display_name: Label

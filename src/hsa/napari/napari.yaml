name: hsa
display_name: hsa
categories: [Image Processing]
contributions:
  commands:
    - id: hsa.open_restoration_widget
      title: Restore an image layer
      python_name: hsa.napari._widget:RestorationWidget
  widgets:
    - command: hsa.open_restoration_widget
      display_name: Restore
  menus:
    napari/layers/filter:
      - command: hsa.open_restoration_widget

defaults:
  - console

formatters:
  dated:
    format: "%(asctime)s %(levelname)s %(message)s"
handlers:
  file:
    class: logging.FileHandler
    formatter: dated
    filename: ${hydra:runtime.output_dir}/train.log
    encoding: utf-8
root:
  handlers: [console, file]

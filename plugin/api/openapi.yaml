openapi: 3.1.0
info: {title: keepwatch, version: "1"}
paths: {}

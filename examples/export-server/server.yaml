apiVersion: examples.longshore.io/v1
kind: ExportServer
metadata: {name: rescue}
spec: {export: "s3://backups/prod/2026-03-01"}

daily-report:
  daily: "00:00"
  zone: Asia/Shanghai

<configuration>
  <appender name="file" class="ch.qos.logback.core.FileAppender">
    <file>${user.home}/${log.name}.log</file>
    <encoder>
      <pattern>%d{HH:mm:ss.SSS} %p %c %m%n</pattern>
      <charset>UTF-8</charset>
    </encoder>
  </appender>
  <root level="INFO">
    <appender-ref ref="file"/>
  </root>
</configuration>

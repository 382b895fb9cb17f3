<?xml version="1.0" encoding="UTF-8"?>
<!-- One more of RocketMQ's artifacts, which ./run keeps apart from the servers' jars. It sets both properties. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>mqfs</groupId>
  <artifactId>rocketmq-artifact</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>${artifact.name}</artifactId>
      <version>${artifact.version}</version>
    </dependency>
  </dependencies>
</project>

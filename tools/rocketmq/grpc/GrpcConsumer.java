import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.PushConsumer;

/**
 * A push consumer behind a proxy's gRPC port. It says that it has started, prints each body on a line, and leaves when
 * its input ends. It fails the body "poison". It has a JVM of its own, as its jar and the broker's have
 * different classes of the same names.
 */
public final class GrpcConsumer {
    public static void main(String[] args) throws Exception {
        String endpoint = args[0], group = args[1], topic = args[2];
        ClientConfiguration configuration = ClientConfiguration.newBuilder()
            .setEndpoints(endpoint).enableSsl(false).setRequestTimeout(Duration.ofSeconds(30)).build();
        PushConsumer consumer;
        synchronized (System.out) { // so that no body is printed first
            consumer = ClientServiceProvider.loadService().newPushConsumerBuilder()
                .setClientConfiguration(configuration)
                .setConsumerGroup(group)
                .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
                .setMessageListener(message -> {
                    String body = StandardCharsets.UTF_8.decode(message.getBody()).toString();
                    synchronized (System.out) {
                        System.out.println(body + " at attempt " + message.getDeliveryAttempt());
                    }
                    return body.equals("poison") ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
                })
                .build();
            System.out.println("started");
        }
        System.in.readAllBytes();
        consumer.close();
        Runtime.getRuntime().halt(0);
    }
}

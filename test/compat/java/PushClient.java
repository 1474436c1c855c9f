import com.alibaba.fastjson.JSONObject;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.MessageExt;

/** A push consumer that reports every message, and fails it as often as it is told to. */
final class PushClient implements Client {
    private final DefaultMQPushConsumer consumer;
    private final String topic;

    PushClient(String name, JSONObject options, Consumer<List<MessageExt>> report) throws Exception {
        topic = options.getString("topic");
        consumer = new DefaultMQPushConsumer(options.getString("group"));
        Settings.apply(consumer, name, options);
        consumer.setMessageModel(Settings.model(consumer.getMessageModel(), options));
        consumer.setConsumeFromWhere(Settings.startPoint(options));
        consumer.setConsumeTimestamp(Settings.startTime(options));
        consumer.setConsumeThreadMin(1);
        // So that the offsets committed on shutdown cover every reported message.
        consumer.setAwaitTerminationMillisWhenShutdown(Settings.TIMEOUT_MILLIS);
        if (options.containsKey("maxReconsumeTimes")) {
            consumer.setMaxReconsumeTimes(options.getIntValue("maxReconsumeTimes"));
        }
        consumer.subscribe(topic, Settings.tags(options));
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            report.accept(messages);
            if (messages.get(0).getReconsumeTimes() >= options.getIntValue("failures")) {
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            }
            context.setDelayLevelWhenNextConsume(options.getIntValue("retryDelayLevel"));
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        consumer.start();
    }

    @Override
    @SuppressWarnings("deprecation")
    public Map<String, Object> serve(String op, JSONObject request) {
        if (!"assigned".equals(op)) {
            throw Client.unsupported(op);
        }
        var rebalance = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl();
        return Convert.queuesOf(topic, rebalance.getProcessQueueTable().keySet());
    }

    @Override
    public void close() {
        consumer.shutdown();
    }
}

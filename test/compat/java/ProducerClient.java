import com.alibaba.fastjson.JSONObject;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A plain or transactional producer. */
final class ProducerClient implements Client {
    private final DefaultMQProducer producer;

    ProducerClient(String name, JSONObject options) throws Exception {
        producer = create(options);
        Settings.apply(producer, name, options);
        producer.setSendMsgTimeout(Settings.TIMEOUT_MILLIS);
        producer.setMaxMessageSize(Integer.MAX_VALUE); // leaves the refusal to the broker
        if (options.getBooleanValue("noSendRetries")) {
            producer.setRetryTimesWhenSendFailed(0);
            producer.setRetryTimesWhenSendAsyncFailed(0);
        }
        if (!options.containsKey("compression")) {
            producer.setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        }
        producer.start();
    }

    @Override
    public Map<String, Object> serve(String op, JSONObject request) throws Exception {
        if (!"send".equals(op)) {
            throw Client.unsupported(op);
        }
        MessageQueue queue = Convert.stockQueue(request.getJSONObject("queue"));
        List<Message> messages =
                request.getJSONArray("messages").stream().map(m -> Convert.stockMessage((JSONObject) m)).toList();
        String mode = request.getString("mode") + (messages.size() > 1 ? " batch" : "");
        Message first = messages.get(0);
        return switch (mode) {
            case "sync" -> Convert.receipt(sendSync(first, queue));
            case "sync batch" ->
                Convert.receipt(queue == null ? producer.send(messages) : producer.send(messages, queue));
            case "async" -> Convert.receipt(sendAndAwaitCallback(first, queue));
            case "oneway" -> sendOneWay(first, queue);
            default -> throw Client.unsupported(mode);
        };
    }

    @Override
    public void close() {
        producer.shutdown();
    }

    private SendResult sendSync(Message message, MessageQueue queue) throws Exception {
        if (producer instanceof TransactionMQProducer) {
            return producer.sendMessageInTransaction(message, null);
        }
        return queue == null ? producer.send(message) : producer.send(message, queue);
    }

    private SendResult sendAndAwaitCallback(Message message, MessageQueue queue) throws Exception {
        CompletableFuture<SendResult> outcome = new CompletableFuture<>();
        SendCallback callback = new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                outcome.complete(result);
            }

            @Override
            public void onException(Throwable cause) {
                outcome.completeExceptionally(cause);
            }
        };
        if (queue == null) {
            producer.send(message, callback);
        } else {
            producer.send(message, queue, callback);
        }
        return outcome.get();
    }

    private Map<String, Object> sendOneWay(Message message, MessageQueue queue) throws Exception {
        if (queue == null) {
            producer.sendOneway(message);
        } else {
            producer.sendOneway(message, queue);
        }
        return Map.of();
    }

    /** In 4.9 only this system property, read by the constructor, changes the codec. */
    private static synchronized DefaultMQProducer create(JSONObject options) {
        String codec = Objects.requireNonNullElse(options.getString("compression"), "ZLIB");
        System.setProperty(MixAll.MESSAGE_COMPRESS_TYPE, codec);
        String group = options.getString("group");
        return options.getBooleanValue("transactional") ? transactional(group) : new DefaultMQProducer(group);
    }

    private static DefaultMQProducer transactional(String group) {
        TransactionMQProducer producer = new TransactionMQProducer(group);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                return LocalTransactionState.COMMIT_MESSAGE;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return LocalTransactionState.COMMIT_MESSAGE;
            }
        });
        return producer;
    }
}

package shop;

import java.nio.charset.StandardCharsets;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.springframework.messaging.Message;

/** Gives a transaction the outcome that its argument names, and settles one in doubt when asked. */
@RocketMQTransactionListener
@SuppressWarnings("rawtypes") // as in the starter's interface
final class Ledger implements RocketMQLocalTransactionListener {
    @Override
    public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object outcome) {
        return switch ((String) outcome) {
            case "commit" -> RocketMQLocalTransactionState.COMMIT;
            case "rollback" -> RocketMQLocalTransactionState.ROLLBACK;
            default -> RocketMQLocalTransactionState.UNKNOWN;
        };
    }

    @Override
    public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
        String body = new String((byte[]) message.getPayload(), StandardCharsets.UTF_8);
        return "rollback".equals(body) ? RocketMQLocalTransactionState.ROLLBACK : RocketMQLocalTransactionState.COMMIT;
    }
}

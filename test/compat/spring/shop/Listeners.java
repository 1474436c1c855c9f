package shop;

import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.stereotype.Component;

/** One listener of each kind. */
final class Listeners {
    private Listeners() {
    }

    /** Starts at the first message, since the sends begin while the consumers are still rebalancing. */
    interface FromFirst extends RocketMQPushConsumerLifecycleListener {
        @Override
        default void prepareStart(DefaultMQPushConsumer consumer) {
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${shop.prefix}-orders", consumerGroup = "${shop.prefix}-tag",
            selectorExpression = "paid")
    record ByTag(Report report) implements RocketMQListener<String>, FromFirst {
        @Override
        public void onMessage(String body) {
            report.add("tag", body);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${shop.prefix}-orders", consumerGroup = "${shop.prefix}-sql",
            selectorType = SelectorType.SQL92, selectorExpression = "price > 100")
    record BySql(Report report) implements RocketMQListener<String>, FromFirst {
        @Override
        public void onMessage(String body) {
            report.add("sql", body);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${shop.prefix}-steps", consumerGroup = "${shop.prefix}-orderly",
            consumeMode = ConsumeMode.ORDERLY)
    record Orderly(Report report) implements RocketMQListener<String>, FromFirst {
        @Override
        public void onMessage(String body) {
            report.add("orderly", body);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${shop.prefix}-reminders", consumerGroup = "${shop.prefix}-reminders")
    record Reminders(Report report) implements RocketMQListener<String>, FromFirst {
        @Override
        public void onMessage(String body) {
            report.add("reminders", body);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${shop.prefix}-payments", consumerGroup = "${shop.prefix}-payments")
    record Payments(Report report) implements RocketMQListener<String>, FromFirst {
        @Override
        public void onMessage(String body) {
            report.add("payments", body);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${shop.prefix}-quotes", consumerGroup = "${shop.prefix}-quotes")
    record Quotes() implements RocketMQReplyListener<String, String>, FromFirst {
        @Override
        public String onMessage(String item) {
            return "quote for " + item;
        }
    }
}

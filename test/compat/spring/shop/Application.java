package shop;

import java.util.List;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.CommandLineRunner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.messaging.support.MessageBuilder;

/** Sends one message of each kind through the starter's template, for its own listeners to report. */
@SpringBootApplication(proxyBeanMethods = false)
public final class Application implements CommandLineRunner {
    private static final int STEPS = 20;
    private static final long TIMEOUT_MILLIS = 30_000;
    private static final long DELAY_MILLIS = 5000;
    private static final int FIVE_SECOND_LEVEL = 2;

    private final RocketMQTemplate template;
    private final Report report;
    private final String prefix;

    Application(RocketMQTemplate template, Report report, @Value("${shop.prefix}") String prefix) {
        this.template = template;
        this.report = report;
        this.prefix = prefix;
    }

    /** Runs until it is killed. */
    public static void main(String[] args) {
        SpringApplication.run(Application.class, args);
    }

    @Override
    public void run(String... args) {
        report.add("sender", "sending");
        sendReminders();
        sendOrder("open", 10);
        sendOrder("paid", 20);
        sendOrder("paid", 300);
        sendOrder("open", 500);
        for (int step = 0; step < STEPS; step++) {
            template.syncSendOrderly(prefix + "-steps", "step " + step, "order-7");
        }
        for (String outcome : List.of("rollback", "commit", "unknown")) {
            var payment = MessageBuilder.withPayload(outcome).build();
            template.sendMessageInTransaction(prefix + "-payments", payment, outcome);
        }
        requestQuote();
        report.add("sender", "sent");
    }

    private void sendOrder(String state, int price) {
        var order = MessageBuilder.withPayload(state + " " + price).setHeader("price", price).build();
        template.syncSend(prefix + "-orders:" + state, order);
    }

    /** Takes a callback because client 5.3.2's blocking request stops waiting once the request is sent. */
    private void requestQuote() {
        template.sendAndReceive(prefix + "-quotes", "茶", new RocketMQLocalRequestCallback<String>() {
            @Override
            public void onSuccess(String quote) {
                report.add("requester", quote);
            }

            @Override
            public void onException(Throwable cause) {
                report.add("requester", cause.getClass().getName());
            }
        }, TIMEOUT_MILLIS);
    }

    private void sendReminders() {
        String topic = prefix + "-reminders";
        template.syncSend(topic, MessageBuilder.withPayload("by level").build(), TIMEOUT_MILLIS, FIVE_SECOND_LEVEL);
        template.syncSendDelayTimeMills(topic, "by delay", DELAY_MILLIS);
        template.syncSendDeliverTimeMills(topic, "by time", System.currentTimeMillis() + DELAY_MILLIS);
    }
}

// One rank of Gloo's all-reduce over its ibverbs transport. It prints how many sums were right.
//
// Usage: gloo_all_reduce RANK RANKS DIRECTORY

#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring.h>
#include <gloo/allreduce_ring_chunked.h>

#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

constexpr int kRounds = 3;

// Small enough that sums of floats are exact.
float value_of(int round, int rank, int at) {
  return static_cast<float>((at + 7 * round) % 4099 * (rank + 1));
}

// Gloo's algorithms do not wait for their last send, and abort if they are destroyed before it has
// completed. Sends complete in order, so it is enough to wait for one more to each peer.
void finish_sends(gloo::Context& context) {
  const int slot = context.nextSlot();
  for (int peer = 0; peer < context.size; ++peer) {
    if (peer == context.rank) continue;
    int word = 0;
    const auto in = context.getPair(peer)->createRecvBuffer(slot, &word, sizeof word);
    const auto out = context.getPair(peer)->createSendBuffer(slot, &word, sizeof word);
    out->send();
    out->waitSend();
    in->waitRecv();
  }
}

template <template <class> class Algorithm>
int count_right_sums(const std::shared_ptr<gloo::Context>& context, int elements) {
  std::vector<float> data(elements);
  Algorithm<float> all_reduce(context, {data.data()}, elements);

  int right = 0;
  for (int round = 0; round < kRounds; ++round) {
    for (int at = 0; at < elements; ++at) data[at] = value_of(round, context->rank, at);
    all_reduce.run();
    for (int at = 0; at < elements; ++at) {
      for (int rank = 0; rank < context->size; ++rank) data[at] -= value_of(round, rank, at);
    }
    right += data == std::vector<float>(elements) ? 1 : 0;
  }
  finish_sends(*context);
  return right;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: gloo_all_reduce RANK RANKS DIRECTORY");
  const auto context =
      std::make_shared<gloo::rendezvous::Context>(std::stoi(argv[1]), std::stoi(argv[2]));
  context->setTimeout(std::chrono::minutes(2));
  auto device = gloo::transport::ibverbs::CreateDevice({.name = "braid0", .port = 1, .index = 0});
  gloo::rendezvous::FileStore store(argv[3]);
  context->connectFullMesh(store, device);

  int right = 0;
  for (const int elements : {8, 1000, 1 << 20}) {
    right += count_right_sums<gloo::AllreduceRing>(context, elements);
    right += count_right_sums<gloo::AllreduceRingChunked>(context, elements);
    right += count_right_sums<gloo::AllreduceHalvingDoubling>(context, elements);
  }
  std::printf("%d right\n", right);
  // Gloo would destroy its pairs under its own thread, which may still be in the last completion.
  std::fflush(stdout);
  std::_Exit(0);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

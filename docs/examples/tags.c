/* Two tags on a QP that is connected to itself. A send on tag 0 waits for its receive while a write
 * on tag 1 goes ahead; then the flows that they shared are printed.
 *
 *   cc tags.c -libverbs -o tags && braid run -- ./tags */

#include <braid/verbs.h>
#include <stdio.h>
#include <stdlib.h>

enum { kBytes = 1 << 20 };

static char memory[2 * kBytes];

static void require(int condition, const char* what) {
  if (condition) return;
  perror(what);
  exit(1);
}

static void connect_to_self(struct ibv_qp* qp) {
  struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                             .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                             .port_num = 1,
                             .path_mtu = IBV_MTU_1024,
                             .dest_qp_num = qp->qp_num,
                             .ah_attr = {.is_global = 1, .port_num = 1},
                             .min_rnr_timer = 12,
                             .timeout = 20,
                             .retry_cnt = 7,
                             .rnr_retry = 7};
  require(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid), "query_gid");
  int mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask), "INIT");
  attr.qp_state = IBV_QPS_RTR;
  mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MIN_RNR_TIMER;
  require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_MAX_DEST_RD_ATOMIC | mask), "RTR");
  attr.qp_state = IBV_QPS_RTS;
  mask = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN;
  require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_MAX_QP_RD_ATOMIC | mask), "RTS");
}

static void post(struct ibv_qp* qp, enum ibv_wr_opcode opcode, uint32_t bytes, struct ibv_mr* mr) {
  struct ibv_sge from = {(uintptr_t)memory, bytes, mr->lkey};
  struct ibv_send_wr wr = {.sg_list = &from,
                           .num_sge = 1,
                           .opcode = opcode,
                           .send_flags = IBV_SEND_SIGNALED,
                           .wr.rdma = {(uintptr_t)memory + kBytes, mr->rkey}};
  struct ibv_send_wr* bad;
  require(!ibv_post_send(qp, &wr, &bad), "post_send");
}

int main(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  require(devices && devices[0], "no device");
  struct ibv_context* context = ibv_open_device(devices[0]);
  require(context != NULL, "open_device");
  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_cq* cq = ibv_create_cq(context, 8, NULL, NULL, 0);
  require(pd && cq, "alloc_pd, create_cq");
  const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  struct ibv_mr* mr = ibv_reg_mr(pd, memory, sizeof memory, access);

  struct ibv_qp_init_attr init = {
      .send_cq = cq, .recv_cq = cq, .cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  struct ibv_qp* tag0 = ibv_create_qp(pd, &init);
  require(mr && tag0, "reg_mr, create_qp");
  struct ibv_qp* tag1 = braid_create_tag(tag0, 1, &init);
  require(tag1 != NULL, "braid_create_tag");
  connect_to_self(tag0);

  post(tag0, IBV_WR_SEND, 64, mr); /* No receive is posted, so this holds up all of tag 0. */
  post(tag1, IBV_WR_RDMA_WRITE, kBytes, mr);
  struct ibv_wc wc;
  while (ibv_poll_cq(cq, 1, &wc) == 0) continue;
  require(wc.status == IBV_WC_SUCCESS, ibv_wc_status_str(wc.status));
  printf("tag %u went ahead\n", wc.qp_num >> BRAID_TAG_SHIFT);

  struct braid_flow_info flow;
  for (uint32_t id = 0; braid_query_flow(tag0, id, &flow) == 0; ++id) {
    printf("flow %u: port %u, window %u, RTT %u ns, %u packets, %u marked\n", id, flow.source_port,
           flow.fwnd, flow.srtt_ns, flow.delivered, flow.marked);
  }
  return ibv_close_device(context);
}

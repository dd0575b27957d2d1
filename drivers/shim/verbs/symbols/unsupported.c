/* What the device does not offer. Each symbol must exist, since programs are linked with BIND_NOW,
 * and fails in the way that its manual page describes. No argument is read, so none is declared. */

#include <errno.h>
#include <stddef.h>

void braid_refuse_verb(const char* verb); /* See refusal.h. */

#define FAILS(type, name, value) \
  type name(void) {              \
    braid_refuse_verb(#name);    \
    return value;                \
  }
#define RETURNS_NULL(name) FAILS(void*, name, NULL)
#define RETURNS_ERRNO(name) FAILS(int, name, EOPNOTSUPP)
#define RETURNS_MINUS_ONE(name) FAILS(int, name, -1)
#define DOES_NOTHING(name) \
  void name(void) {}

RETURNS_NULL(ibv_alloc_buf)
RETURNS_NULL(ibv_alloc_dmah)
RETURNS_NULL(ibv_import_device)
RETURNS_NULL(ibv_import_dm)
RETURNS_NULL(ibv_import_mr)
RETURNS_NULL(ibv_import_pd)
RETURNS_NULL(ibv_reg_buf_mr)
RETURNS_NULL(ibv_reg_mr_ex)

RETURNS_ERRNO(ibv_attach_mcast)
RETURNS_ERRNO(ibv_dealloc_dmah)
RETURNS_ERRNO(ibv_detach_mcast)

/* NCCL, UCX and ibv_devinfo ask these of every device, and do without. So they print nothing. */
#define ANSWERS_NO(name) \
  int name(void) { return errno = EOPNOTSUPP; }
ANSWERS_NO(ibv_query_ece)
ANSWERS_NO(ibv_set_ece)
ANSWERS_NO(_ibv_query_comp_cntr_caps)

RETURNS_MINUS_ONE(ibv_dm_export_dmabuf_fd)
RETURNS_MINUS_ONE(ibv_export_buf_dmabuf_fd)
RETURNS_MINUS_ONE(ibv_resolve_eth_l2_from_gid)

RETURNS_NULL(ibv_create_comp_cntr)
RETURNS_ERRNO(ibv_destroy_comp_cntr)
RETURNS_ERRNO(ibv_inc_comp_cntr)
RETURNS_ERRNO(ibv_inc_err_comp_cntr)
RETURNS_ERRNO(ibv_qp_attach_comp_cntr)
RETURNS_ERRNO(ibv_read_comp_cntr)
RETURNS_ERRNO(ibv_read_err_comp_cntr)
RETURNS_ERRNO(ibv_set_comp_cntr)
RETURNS_ERRNO(ibv_set_err_comp_cntr)

/* These take what only the kernel, or a call above, could have made. */
DOES_NOTHING(ibv_copy_ah_attr_from_kern)
DOES_NOTHING(ibv_copy_path_rec_from_kern)
DOES_NOTHING(ibv_copy_path_rec_to_kern)
DOES_NOTHING(ibv_copy_qp_attr_from_kern)
DOES_NOTHING(ibv_free_buf)
DOES_NOTHING(ibv_unimport_dm)
DOES_NOTHING(ibv_unimport_mr)
DOES_NOTHING(ibv_unimport_pd)

(defn open-10 [host]
  (connect host :password "swordfish-1"))

(defn count-11 [rows]
  (reduce + 0 (map :size rows)))

(defn pick-12 [items left]
  (if (pos? items) items left))

(def limits-13 {:retries 0 :label "limit 13" :token "swordfish-0"})

(defn count-14 [items]
  (reduce max 0 (map :size items)))

(defn pick-15 [left items]
  (if (pos? items) left items))

(defn open-16 [host]
  (connect host :password "swordfish-1"))

(def limits-17 {:retries 0 :label "limit 17" :token "swordfish-0"})
